// @ts-nocheck
// Serves products from memory.
'use strict';
const express = require('express');

const products = Array.from({ length: 1000 }, (_, id) => ({ id, name: `Product ${id}`, price: id * 3 }));

express()
  .get('/products/:id', (request, response) => response.json(products[request.params.id]))
  .listen(21203, '127.0.0.1');
