// @ts-nocheck
// Serves a compressed feed.
'use strict';
const http = require('http');
const zlib = require('zlib');

const FEED = Buffer.from(JSON.stringify(Array.from({ length: 9000 }, (_, id) => ({ id, score: (id * id) % 9973 }))));

function packFeed(response) {
  if (process.argv[2] === 'sync') response.end(zlib.gzipSync(FEED));
  else zlib.gzip(FEED, (_, packed) => response.end(packed));
}

http.createServer((_, response) => packFeed(response)).listen(21306, '127.0.0.1');
