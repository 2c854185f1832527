// Computes and sleeps by turns, for a minute at most.
'use strict';

const cell = new Int32Array(new SharedArrayBuffer(4));

/** @param {number} seed */
function takeTurn(seed) { // starts here
  let x = seed;
  for (let i = 0; i < 200000; i++) x = (x * 3 + (x >> 7)) | 0;
  Atomics.wait(cell, 0, 0, 2);
  return x;
}

/** @param {number} milliseconds */
function takeTurns(milliseconds) {
  let total = 0;
  for (const end = Date.now() + milliseconds; Date.now() < end; ) total ^= takeTurn(total + 1);
}

takeTurns(200);
console.log('ready');
takeTurns(60000);
