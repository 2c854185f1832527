// @ts-nocheck
// Sums batches of orders on two worker threads.
'use strict';
const fs = require('fs');
const { Worker, isMainThread, parentPort } = require('worker_threads');

function parseOrders(text) {
  return text.trimEnd().split('\n').map((line) => JSON.parse(line));
}

function sumOrders(batch) {
  const orders = typeof batch === 'string' ? parseOrders(batch) : batch;
  return orders.reduce((sum, order) => sum + order.items[0].price, 0);
}

function dispatchOrders(workers) {
  for (let i = 0; i < 600; i++) {
    const text = fs.readFileSync('orders.json', 'utf8');
    workers[i % workers.length].postMessage(process.argv[2] === 'text' ? text : parseOrders(text));
  }
  workers.forEach((worker) => worker.postMessage(null));
}

if (isMainThread) {
  dispatchOrders([new Worker(__filename), new Worker(__filename)]);
} else {
  let total = 0;
  parentPort.on('message', (batch) => {
    if (batch === null) {
      console.log(total);
      parentPort.close();
    } else {
      total += sumOrders(batch);
    }
  });
}
