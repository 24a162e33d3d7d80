// @ts-check
// Answers with the request's method and target. SIGHUP closes its idle connections.
import { createServer } from "node:http";
import process from "node:process";

/** @type {import("node:http").RequestListener} */
function answer(request, response) {
  const path = request.url?.split("?")[0];
  if (path === "/fail" || path === "/refuse") {
    response.writeHead(path === "/fail" ? 500 : 413).end();
    return;
  }
  let length = 0;
  request.on(
    "data",
    (/** @type {Uint8Array} */ data) => (length += data.length),
  );
  request.on("end", () => {
    const body = `${request.method} ${request.url}`;
    response.setHeader("X-BodyLength", length);
    if (path === "/extras") {
      response.writeEarlyHints({ link: "</a.css>; rel=preload" });
      response.setHeader(
        "X-Saw",
        `${request.rawHeaders.slice(0, 4)} ${request.rawTrailers}`,
      );
      response.write(body);
      response.addTrailers({ "X-CheckSum": "7" });
      response.end();
    } else if (path === "/slow") {
      setTimeout(() => response.end(body), 300);
    } else {
      response.end(body);
    }
  });
}

const server = createServer({ keepAliveTimeout: 1000 }, answer);
server.on("checkContinue", (request, response) => {
  if (!request.url?.startsWith("/refuse")) response.writeContinue();
  answer(request, response);
});
server.listen(Number(process.argv[2]), "127.0.0.1");
process.on("SIGHUP", () => server.closeIdleConnections());
