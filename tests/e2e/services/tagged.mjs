// A Node service with the manual's middleware.
import assert from "node:assert";
import { createServer } from "node:http";
import process from "node:process";
import {
  call,
  insituTag,
  isTestData,
} from "../../../examples/middleware/insitu-tag.mjs";

const back = process.argv[2];
const readTag = insituTag({ back: `${back}/health` });
const server = createServer((request, reply) =>
  readTag(request, reply, () => {
    let body = "";
    request.on("data", (part) => body += part);
    request.on("end", async () => {
      assert.equal(isTestData(), body === "test");
      const answer = await call(`${back}/notes`, { method: "POST", body });
      reply.writeHead(answer.status).end(await answer.text());
    });
  })
);
server.listen(0, "127.0.0.1", () => {
  console.log(`running on http://127.0.0.1:${server.address().port}`);
});
