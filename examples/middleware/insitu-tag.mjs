// The test tag for Express or node:http, and fetch.
import { AsyncLocalStorage } from "node:async_hooks";

/**
 * Set while a test's request is served. Keep the data of such a request apart.
 * @type {AsyncLocalStorage<string | undefined>}
 */
export const testToken = new AsyncLocalStorage();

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
