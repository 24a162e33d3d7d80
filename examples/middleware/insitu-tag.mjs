// The test tag for Express or node:http, and fetch.
import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

/** @type {AsyncLocalStorage<string | undefined>} */
export const testToken = new AsyncLocalStorage();

/** Whether a writing test's request is being served. Keep its data apart. */
export function isTestData() {
  return testToken.getStore()?.startsWith("7e57") ?? false;
}

/**
 * Makes the service's own calls.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export function call(url, options = {}) {
  const headers = new Headers(options.headers);
  const token = testToken.getStore();
  if (token) headers.set("X-Insitu-Test", token);
  return fetch(url, { ...options, headers });
}

/**
 * @param {Record<string, string>} calls a URL to GET for each callee
 * @returns {(request: import("node:http").IncomingMessage, reply: import("node:http").ServerResponse, next: () => void) => void}
 */
export function insituTag(calls) {
  return (request, reply, next) => {
    const token = request.headers["x-insitu-test"]?.toString();
    if (token) reply.setHeader("X-Insitu-Test", token);
    testToken.run(token, async () => {
      // Events come from the socket, and would not have the token.
      request.emit = AsyncResource.bind(request.emit.bind(request));
      reply.emit = AsyncResource.bind(reply.emit.bind(reply));
      if (request.url !== "/probe") return next();
      for (const [name, url] of Object.entries(calls)) {
        const answer = await call(url).catch(() => undefined);
        await answer?.body?.cancel();
        const echo = answer?.headers.get("X-Insitu-Test") ?? "";
        reply.appendHeader("X-Insitu-Echo", `${name}=${echo}`);
      }
      reply.end();
    });
  };
}
