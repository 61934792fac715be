// Serves and fetches compressed pages on a private socket, with code that is hot enough to compile.
const crypto = require('crypto');
const fs = require('fs');
const http = require('http');
const zlib = require('zlib');

function sumTo(limit) {
  let sum = 0;
  for (let number = 1; number <= limit; number++) sum += number;
  return sum;
}

const server = http.createServer((request, response) => {
  const page = JSON.stringify({ sum: sumTo(Number(/\d+/.exec(request.url)[0])) });
  zlib.gzip(page, (_, compressed) => response.end(compressed));
});

async function fetchSum(limit) {
  const options = { socketPath: 'socket', path: `/${limit}`, agent: false };
  const response = await new Promise((resolve) => http.get(options, resolve));
  let page = '';
  for await (const chunk of response.pipe(zlib.createGunzip())) page += chunk;
  return JSON.parse(page).sum;
}

fs.rmSync('socket', { force: true });
server.listen('socket', async () => {
  const sums = await Promise.all([10, 100, 20000].map(fetchSum));
  let caught = 0;
  for (let index = 0; index < 25; index++) {
    try {
      fs.rmdirSync('absent');
    } catch {
      caught++;
    }
  }
  console.log(...sums, caught, crypto.createHash('sha256').update('abc').digest('hex').slice(0, 8));
  server.close();
});
