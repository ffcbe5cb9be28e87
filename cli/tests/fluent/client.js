// Sends 200 numbered events with Node's Fluent logger, and ends once each is acknowledged.
// Arguments: PORT MODE SHARED_KEY CA_FILE
const fs = require("fs");
const { FluentClient } = require("@fluent-org/logger");

const [port, eventMode, sharedKey, caFile] = process.argv.slice(2);
const client = new FluentClient("node", {
  socket: { host: "127.0.0.1", port: Number(port), tls: { ca: fs.readFileSync(caFile) } },
  security: { clientHostname: "node", sharedKey, username: "app", password: "made-up" },
  ack: { ackTimeout: 60000 },
  milliseconds: true,
  eventMode,
});
const sent = Array.from({ length: 200 }, (_, n) => client.emit(eventMode, { n, note: "é\n" }));
Promise.all(sent).then(() => process.exit(0));
setTimeout(() => process.exit(1), 60000);
