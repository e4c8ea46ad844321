// This module makes an element match a newer copy of it, and changes no more than it must.
// Whatever stays the same keeps its nodes, and so its focus, its selection and its scroll position.

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.data);
  if (old.hasAttribute("data-kept")) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Replace only the part that differs, so that a selection in the rest of the text survives.
function morphText(node, text) {
  const shorter = Math.min(node.length, text.length);
  let start = 0;
  let end = 0;
  while (start < shorter && node.data[start] === text[start]) start++;
  while (start + end < shorter && node.data.at(-end - 1) === text.at(-end - 1)) end++;
  node.replaceData(start, node.length - start - end, text.slice(start, text.length - end));
}

function morphChildren(old, fresh) {
  const spare = new Map([...old.childNodes].map((node) => [identify(node), []]));
  for (const node of old.childNodes) spare.get(identify(node)).push(node);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identify(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();

  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    // An element that is moved loses the focus, so it is the spaces between elements that move.
    while (kept?.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
    }
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

// Nodes with the same identity stand for the same thing. A link never turns into another link.
function identify(node) {
  return `${node.nodeName} ${node.id || node.getAttribute?.("href") || ""}`;
}
