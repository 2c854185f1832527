// @ts-nocheck
// Serves a file, and checks a few passwords twice a second.
'use strict';
const crypto = require('crypto');
const fs = require('fs');
const http = require('http');

function checkPasswords() {
  for (let i = 0; i < 8; i++) crypto.pbkdf2('secret', 'salt', 50000, 64, 'sha512', () => {});
}

setInterval(checkPasswords, 500);
http.createServer((_, response) => fs.readFile(__filename, (error, page) => response.end(page))).listen(21308, '127.0.0.1');
