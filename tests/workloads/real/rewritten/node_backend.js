// @ts-nocheck
// Puts a page together from a slow peer's items.
'use strict';
const { once } = require('events');
const http = require('http');
const net = require('net');

const idle = [];

async function loadItem() {
  const peer = idle.pop() || net.connect(21300, '127.0.0.1');
  peer.write('4\n');
  const [item] = await once(peer, 'data');
  idle.push(peer);
  return item;
}

async function page(_, response) {
  const items = [];
  for (let i = 0; i < 5; i++) items.push(process.argv[2] === 'each' ? await loadItem() : loadItem());
  response.end(Buffer.concat(await Promise.all(items)));
}

http.createServer(page).listen(21307, '127.0.0.1');
