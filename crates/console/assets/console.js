// Keeps a page live: fetches it again, and changes only what differs, so that the focus, ticks,
// typed text and open transcripts stay. All content is rendered, and escaped, by the server.

const EVERY_MS = 1000;
const PATIENCE_MS = 10_000;

/**
 * @param {Node} node
 * @returns {string} What must be equal for one node to be updated into another.
 */
function identity(node) {
  return node instanceof Element ? `${node.nodeName}#${node.getAttribute("id") ?? ""}` : node.nodeName;
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of Array.from(fresh.attributes)) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  // A decision goes with the plan as it was first read, so that a later edit makes it fail.
  if (shown.hasAttribute("data-as-read")) return;
  updateAttributes(shown, fresh);
  const wanted = Array.from(fresh.childNodes);
  const remaining = new Set(wanted.map(identity));
  const spare = new Map();
  for (const child of Array.from(shown.childNodes)) {
    const key = identity(child);
    if (!remaining.has(key)) child.remove();
    else if (spare.has(key)) spare.get(key).push(child);
    else spare.set(key, [child]);
  }
  let next = shown.firstChild;
  for (const child of wanted) {
    const kept = spare.get(identity(child))?.shift();
    if (kept) update(kept, child);
    // Spaces between elements are cheaper to move than an element, which would lose the focus.
    while (kept instanceof Element && next instanceof Text) {
      const space = next;
      next = next.nextSibling;
      space.remove();
    }
    if (kept && kept === next) next = kept.nextSibling;
    else shown.insertBefore(kept ?? child, next);
  }
  for (const left of spare.values()) left.forEach((/** @type {ChildNode} */ child) => child.remove());
}

/** @returns {Promise<string>} What to tell the reader, if anything. */
async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.status === 401) return "You are signed out. Run `insitu console` for a new link.";
  if (!reply.ok) return `This page is out of date: the coordinator answered ${reply.status}.`;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const id of ["top", "main"]) {
    const [before, after] = [document, fresh].map((page) => page.getElementById(id));
    if (before && after) update(before, after);
  }
  document.title = fresh.title;
  document.body.toggleAttribute("data-live", fresh.body.hasAttribute("data-live"));
  return "";
}

while (document.body.hasAttribute("data-live")) {
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  if (document.hidden) continue;
  const news = await refresh().catch(() => "This page is out of date: the coordinator does not answer.");
  const contact = document.getElementById("contact");
  if (contact && contact.textContent !== news) contact.textContent = news;
}

export {};
