// Limits, queues and workers.

import { actionButton } from "./confirm.js";
import { h } from "./dom.js";
import { NONE, amount, count, span } from "./format.js";
import { address, badge, card, code, empty, faint, figure, heading, meter, table } from "./parts.js";

function standing(limit) {
  const states = [
    limit.paused_for > 0 && badge(`paused for ${span(limit.paused_for)}`, "queued"),
    limit.breaker === "open" && badge(`tripped for ${span(limit.open_for)}`, "failed"),
    limit.breaker === "probing" && badge("probing", "queued"),
  ].filter(Boolean);
  const full = (limit.concurrency && limit.in_use >= limit.concurrency) || (limit.burst && limit.available < 1);
  return states.length ? states : badge(full ? "full" : "admitting", "resolved");
}

const permits = ({ in_use: used, concurrency }) =>
  concurrency ? meter(used / concurrency, `${count(used)} of ${count(concurrency)}`) : count(used);

const burst = ({ available, burst: whole }) =>
  whole ? meter(1 - available / whole, `${count(whole - available)} of ${count(whole)}`) : faint(NONE);

const actions = ({ name, paused_for: paused, breaker }, page) =>
  h("div", { class: "tools" },
    (paused > 0 || breaker !== "closed") && actionButton(page, "resume", {
      verb: "Resume the limit",
      subject: name,
      effect: "Any pause ends, its breaker closes, and parked attempts go on.",
      body: () => ({ limit: name }),
    }),
    actionButton(page, "pause", {
      verb: "Pause the limit",
      subject: name,
      effect: "It admits no attempt, anywhere. Attempts stay parked, or fail at once if the pause outlasts their deadline.",
      fields: () => h("label", {}, "For", h("input", { type: "number", name: "seconds", value: 60, min: 1, max: 86400, required: true }), "seconds"),
      body: (form) => ({ limit: name, seconds: Number(form.get("seconds")) }),
    }));

const limitColumns = (page) => [
  { title: "Limit", class: "name", cell: (limit) => limit.name },
  { title: "State", cell: standing },
  { title: "Permits in use", class: "number", cell: permits },
  { title: "Parked", class: "number", cell: (limit) => figure(limit.parked) },
  { title: "Rate", class: "number", cell: ({ rate, per }) => (rate ? `${amount(rate)} in ${span(per)}` : faint(NONE)) },
  { title: "Burst used", class: "number", cell: burst },
  { title: "Failures in a row", class: "number", cell: (limit) => figure(limit.failures, "bad") },
  page.session.actions.length > 0 && { title: "Actions", class: "number", cell: (limit) => actions(limit, page) },
].filter(Boolean);

const QUEUES = [
  { title: "Queue", class: "name", cell: (queue) => queue.name },
  { title: "Jobs waiting", class: "number", cell: (queue) => figure(queue.depth) },
  { title: "Workers", class: "number", cell: (queue) => (queue.depth && !queue.workers ? badge("none", "failed") : figure(queue.workers)) },
];
const slots = ({ running, concurrency }) =>
  running == null ? faint("stock RQ") : meter(running / (concurrency || 1), `${count(running)} of ${count(concurrency)}`);
const WORKERS = [
  { title: "Worker", class: "name", cell: (worker) => `${worker.host}:${worker.pid ?? "?"}` },
  { title: "State", cell: (worker) => badge(worker.state || "unknown", worker.state === "busy" ? "running" : "absent") },
  { title: "Queues", class: "wide", cell: (worker) => worker.queues.join(", ") },
  { title: "Slots in use", class: "number", cell: slots },
  { title: "Succeeded", class: "number wide", cell: (worker) => figure(worker.succeeded) },
  { title: "Failed", class: "number wide", cell: (worker) => figure(worker.failed, "bad") },
];

const draw = ({ limits, queues, workers }, page) => [
  heading("Capacity", "What attempts wait for. Queues and workers are RQ's, and so those of every namespace."),
  card("Limits", limits.length > 0 && h("a", { href: address("flight") }, "See the parked attempts"), limits.length
    ? table("Limits", limitColumns(page), limits, (limit) => limit.name)
    : empty("No limits", "One that is made with ", code("broker.limit"), " shows here once an attempt has asked for a permit.")),
  card("Queues", null, queues.length
    ? table("Queues", QUEUES, queues, (queue) => queue.name)
    : empty("No queues", "A resolver with ", code("queue="), " runs on workers. The others run in their callers.")),
  card("Workers", null, workers.length
    ? table("Workers", WORKERS, workers, (worker) => worker.name)
    : empty("No workers", "Start a pool with ", code("resolvent worker --app MODULE:BROKER"), ".")),
];

export default { view: "capacity", title: "Capacity", draw };
