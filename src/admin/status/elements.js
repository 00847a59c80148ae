// Elements. Strings only ever become text nodes, so no key or name is read as markup.

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

const badge = (tone, text) => html("span", `badge ${tone}`, text);

const muted = (text) => html("small", "muted", text);

// A key says which old element a new one stands for, wherever it has moved to.
function keyed(element, key) {
  element.dataset.key = key;
  return element;
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return node;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(node, { data: fresh.data });
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") node.style.cssText = value; // the page's policy forbids the attribute
    else node.setAttribute(name, value);
  }
  show(node, ...fresh.childNodes);
  return node;
}

// A node that is moved loses its selection, so the others move around that one.
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    const isPinned = node.parentNode === parent && node.contains(getSelection().anchorNode);
    while (isPinned && next !== node) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Changes only what differs, so that a selection and a scroll position last.
function show(parent, ...children) {
  const identify = (node, index) => `${node.nodeName} ${node.dataset?.key ?? index}`;
  const old = new Map([...parent.childNodes].map((node, index) => [identify(node, index), node]));
  arrange(parent, children.map((child, index) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const node = old.get(identify(fresh, index));
    old.delete(identify(fresh, index));
    return node ? update(node, fresh) : fresh;
  }));
}

// Each column is [heading, class, function from an item to the cell's content].
function table(columns, items, keyOf, classOf = () => "") {
  const cells = (item) => columns.map(([heading, kind, cell]) => {
    const element = html("td", kind, ...[cell(item)].flat());
    element.dataset.heading = heading; // a narrow page shows it in the cell
    return element;
  });
  const rows = items.map((item) => keyed(html("tr", classOf(item), ...cells(item)), keyOf(item)));
  const headings = columns.map(([heading, kind]) => html("th", kind, heading));
  return html("table", "", html("thead", "", html("tr", "", ...headings)), html("tbody", "", ...rows));
}

// Many browsers hide their scroll bars, so a box says when it has more.
function markScrollBoxes() {
  for (const box of document.querySelectorAll(".scroll"))
    box.classList.toggle("more", box.scrollHeight - box.scrollTop - box.clientHeight > 8);
}
