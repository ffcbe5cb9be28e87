// Runs Node's Fluent server. It prints its port, and then each entry as a line of JSON.
// Arguments: SHARED_KEY PEM_FILE
const fs = require("fs");
const { FluentServer } = require("@fluent-org/logger");

const [sharedKey, pemFile] = process.argv.slice(2);
const pem = fs.readFileSync(pemFile);
const server = new FluentServer({
  listenOptions: { host: "127.0.0.1", port: 0 },
  tlsOptions: { cert: pem, key: pem },
  security: { serverHostname: "node", sharedKey, authorize: true, userDict: { app: "made-up" } },
});
server.on("entry", (tag, time, record) => console.log(JSON.stringify({ tag, seconds: time.epoch, record })));
server.listen().then(() => console.log(JSON.stringify({ port: server.port })));
