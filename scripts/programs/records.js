// Writes the numbers below 10,000, a line each and out of order, from the main thread and from the
// thread pool. Node closes files behind the C library's back, so another file takes each number.
const assert = require("node:assert");
const fs = require("node:fs");

const path = process.argv[2];
const line = (number) => `${number}`.padStart(9, "0") + "\n";

async function main() {
  fs.writeFileSync(path, "");
  for (let batch = 0; batch < 100; batch++) {
    const file = await fs.promises.open(path, "r+");
    const numbers = Array.from({ length: 100 }, (_, index) => index * 100 + batch);
    numbers.slice(50).forEach((number) => fs.writeSync(file.fd, line(number), number * 10));
    await Promise.all(numbers.slice(0, 50).map((number) => file.write(line(number), number * 10)));
    await file.datasync();
    await file.close();
    fs.appendFileSync("batches", line(batch));
  }
  assert.equal(fs.statSync("batches").size, 1000);
  fs.unlinkSync("batches");
}

main();
