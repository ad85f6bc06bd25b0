// Draws what the server sends, and sends what the user does. The server renders all HTML, and escapes all text.

const ARMING_MS = 600; // a question that has just appeared takes no click that was meant for the last one
const RETRY_MS = 1000;
const HIDDEN_POLL_MS = 5000; // so that its title still counts what waits
const SETTLE_MS = 250;
const $ = (id) => document.getElementById(id);
const title = document.title;
const query = () => new URLSearchParams(location.search);

// Drawing

/** Makes an element like another, keeping what the user has opened, typed, focused or scrolled. */
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.localName === "details") fresh.open = old.open;
  if (old.localName === "template") return old.content.replaceChildren(fresh.content);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let at = old.firstChild;
  for (const node of wanted) {
    const named = node.id && [...old.children].find((child) => child.id === node.id);
    while (named && at !== named) {
      const skipped = at;
      if (!skipped) break;
      at = at.nextSibling;
      skipped.remove();
    }
    if (at && at.nodeName === node.nodeName && at.id === node.id) {
      morph(at, node);
      at = at.nextSibling;
    } else old.insertBefore(node, at);
  }
  while (at) {
    const extra = at;
    at = at.nextSibling;
    extra.remove();
  }
}

function parsed(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

/** Draws parts of the page. The conversation stays at its end if it was there. */
function draw(parts, toEnd = false) {
  const scroller = $("scroller");
  toEnd ||= scroller && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  for (const part of parts) morph($(part.id), part);
  const waiting = Number(document.querySelector("[data-waiting]")?.dataset.waiting ?? 0);
  document.title = waiting ? `(${waiting}) ${title}` : title;
  for (const form of document.querySelectorAll(".asking")) {
    form.shownAt ??= performance.now();
    const subject = form.querySelector(".subject");
    form.querySelector(".overflow").hidden = subject.scrollHeight <= subject.clientHeight + 1;
  }
  if ($("message") && !$("message").value) $("message").value = sessionStorage.getItem(draftName()) ?? "";
  if (!scroller) return;
  $("slider").max = $("head").dataset.steps;
  if (!loading) $("slider").value = query().get("step") ?? $("slider").max;
  showPosition();
  if (toEnd) scroller.scrollTop = scroller.scrollHeight;
}

function showPosition() {
  const { value, max } = $("slider");
  const number = (text) => Number(text).toLocaleString("en");
  $("position").value = `Step ${number(value)} of ${number(max)}`;
  const bars = [...$("bars").children];
  const current = Math.ceil((value / max) * bars.length) - 1;
  bars.forEach((bar, at) => {
    bar.classList.toggle("later", at > current);
    bar.classList.toggle("current", at === current);
  });
}

let toastTimer;
function toast(text, bad = true) {
  Object.assign($("toast"), { textContent: text, hidden: !text, className: bad ? "bad" : "" });
  clearTimeout(toastTimer);
  if (!bad) toastTimer = setTimeout(() => toast(""), 6000);
}

function offline(text) {
  Object.assign($("offline"), { textContent: text, hidden: !text });
}

// The stream

let source, reconnectTimer;
function disconnect() {
  source?.close();
  clearTimeout(reconnectTimer);
}

function listenIn(ms) {
  disconnect();
  reconnectTimer = setTimeout(listen, ms);
}

/** Follows the page's address. A hidden tab only polls, since a browser allows six connections to a server. */
function listen() {
  disconnect();
  if (!document.body.dataset.events || loading) return;
  const retry = (why) => {
    offline(why);
    listenIn(document.hidden ? HIDDEN_POLL_MS : RETRY_MS);
  };
  source = new EventSource(document.body.dataset.events + location.search);
  source.onmessage = ({ data }) => {
    offline("");
    draw(Object.values(JSON.parse(data)).map((html) => parsed(html).body.firstElementChild));
    if (document.hidden) listenIn(HIDDEN_POLL_MS);
  };
  source.addEventListener("problem", ({ data }) => retry(JSON.parse(data)));
  source.onerror = () => retry("Not connected, so this may be out of date. If runtime web was restarted, open its new link.");
}

// Moving through a run

let loading = false;
let next = null;

/** Shows an address of this run. One request is under way at a time, and only the latest target is kept for the next. */
async function go(url, { record = "pushState", toEnd = true } = {}) {
  next = { url, record, toEnd };
  if (loading) return;
  loading = true;
  disconnect();
  document.body.classList.add("loading");
  while (next) {
    const target = next;
    next = null;
    try {
      const response = await fetch(target.url);
      const page = parsed(await response.text());
      if (!response.ok) throw new Error((page.querySelector(".text") ?? page.body).textContent);
      if (new URL(target.url, location).searchParams.get("pane") !== query().get("pane")) $("pane").scrollTop = 0;
      // A browser limits how often the address may change, so only the last of a drag is recorded.
      if (target.record && !next) history[target.record](null, "", target.url);
      const ids = ["head", "tabs", "feed", "draft", "pane", "dock"];
      draw(ids.map((id) => page.getElementById(id)), target.toEnd);
    } catch (error) {
      toast(error instanceof TypeError ? "The server cannot be reached." : error.message);
    }
  }
  loading = false;
  document.body.classList.remove("loading");
  draw([]);
  listenIn(SETTLE_MS);
}

function slide() {
  const wanted = query();
  wanted.set("step", $("slider").value);
  wanted.delete("shown");
  showPosition();
  go(`?${wanted}`, { record: query().has("step") ? "replaceState" : "pushState" });
}

// Sending

const draftName = () => `draft ${location.pathname}`;
const keyName = (form) => `key ${form.action} ${form.id}`;

/** Sends a form. Until the server has answered, the same content keeps its key, even over a reload. */
async function send(form, button) {
  if (form.sending || performance.now() - (form.shownAt ?? -Infinity) < ARMING_MS) return;
  const data = new FormData(form);
  const fields = Object.fromEntries(data);
  if (button?.name) fields[button.name] = button.value;
  if (data.has("chosen")) fields.chosen = data.getAll("chosen");
  const name = keyName(form);
  const content = JSON.stringify(fields);
  const kept = JSON.parse(sessionStorage.getItem(name));
  const key = kept?.content === content && !["interrupt", "continue"].includes(fields.do) ? kept.key : crypto.randomUUID();
  const complain = (text) => {
    const place = form.isConnected && form.querySelector(".problem");
    if (place) place.textContent = text;
    else toast(text);
  };
  form.sending = true;
  document.body.classList.add("sending");
  toast("");
  try {
    sessionStorage.setItem(name, JSON.stringify({ content, key }));
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify({ ...fields, key }, (_, value) => value?.toWellFormed?.() ?? value);
    const response = await fetch(form.action, { method: "POST", headers, body });
    if (!response.ok) return complain(await response.text());
    const outcome = await response.json();
    sessionStorage.removeItem(name);
    sent(fields, outcome);
  } catch (error) {
    if (!(error instanceof TypeError)) complain(error.message);
    else complain("The server did not confirm this. Send it again: it will not be applied twice.");
  } finally {
    form.sending = false;
    document.body.classList.remove("sending");
  }
}

function sent(fields, outcome) {
  if (fields.do === "message") {
    const box = $("message");
    if (box?.value.startsWith(fields.text)) box.value = box.value.slice(fields.text.length);
    sessionStorage.setItem(draftName(), box?.value ?? "");
    draw([], true);
  }
  if (outcome.dialog) openDialog(parsed(outcome.dialog).body.firstElementChild);
  if (outcome.said) toast(outcome.said, false);
  if (!outcome.go) return;
  $("dialog").close();
  if (new URL(outcome.go, location).pathname === location.pathname) go(outcome.go);
  else location.assign(outcome.go);
}

function openDialog(content) {
  $("dialog").close();
  $("dialog").replaceChildren(content);
  $("dialog").showModal();
}

// Events

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button, #toast");
  if (!target) return;
  if (target.id === "toast") toast("");
  else if (target.dataset.opens) openDialog($(target.dataset.opens).content.cloneNode(true));
  else if ("closes" in target.dataset) $("dialog").close();
  // A yes is no submit button, so that Enter in the form's text field can never give one.
  else if (target.type === "button" && target.name) send(target.form, target);
  else if ($("slider") && target.pathname === location.pathname && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    const url = new URL(target.href);
    if ("pins" in target.dataset) url.searchParams.set("step", $("slider").value);
    go(url, { toEnd: url.searchParams.get("step") !== query().get("step") || Boolean(target.closest("#tabs")) });
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "slider") slide();
  if (target.id !== "message") return;
  sessionStorage.setItem(draftName(), target.value);
  sessionStorage.removeItem(keyName(target.form)); // what is typed anew is a new message, even in the same words
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("dialog")?.open) return;
  if (target.matches("textarea, input:not([type=range])")) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && target.id === "message" && !event.shiftKey) {
      event.preventDefault();
      target.form.requestSubmit();
    }
    return;
  }
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const keyed = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (move && $("slider") && target.id !== "slider") {
    $("slider").stepUp(move);
    slide();
  } else if (keyed?.href) keyed.click();
  else if (keyed) keyed.focus();
  else return;
  event.preventDefault();
});

addEventListener("resize", () => draw([]));
document.addEventListener("visibilitychange", listen);
if ($("slider")) addEventListener("popstate", () => go(location.href, { record: null }));
draw([], true);
if ($("deferred")) go(location.href, { record: null });
else listen();
