// An event loop that one timer in fifty stalls.
function rebuildIndex() {
  let sum = 0;
  for (let index = 0; index < 2e7; index++) sum += index % 7;
  return sum;
}

let ticks = 0;
const timer = setInterval(() => {
  if (++ticks % 50 === 0) rebuildIndex();
  if (ticks === 1000) clearInterval(timer);
}, 1);
