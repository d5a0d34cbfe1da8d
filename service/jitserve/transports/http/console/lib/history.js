// Turns the server's running counts into rates and latencies over the last minutes.

const WINDOW_SECONDS = 120;
const RECENT_SECONDS = 10;
const SHORTEST_SECONDS = 1; // A poll out of turn would make a spike of one call.

export class History {
  /** What each function did between two polls. */
  #intervals = [];
  #last = null;
  #bounds = [];

  add(summary) {
    const seconds = summary.clock - this.#last?.clock;
    if (seconds >= 0 && seconds < SHORTEST_SECONDS) return;
    const counts = countsOf(summary);
    const time = Date.now() / 1000;
    if (seconds > 0 && seconds < WINDOW_SECONDS) {
      const changes = [...counts].map(([key, now]) => change(this.#last.counts.get(key), now));
      this.#intervals.push({ time, seconds, changes });
    }
    this.#intervals = this.#intervals.filter((each) => each.time > time - WINDOW_SECONDS);
    this.#last = { clock: summary.clock, counts };
    this.#bounds = summary.latency_bounds;
  }

  /** The next summary may be another server's. */
  interrupt() {
    this.#last = null;
  }

  /** A point for each poll, of the functions that `isChosen({model, version, name})`. */
  series(isChosen) {
    return this.#intervals.map((each) => ({
      age: this.#intervals.at(-1).time - each.time,
      ...this.#measure([each], isChosen),
    }));
  }

  /** One point for the last seconds, which is steadier to read. */
  recent(isChosen) {
    const start = this.#intervals.at(-1)?.time - RECENT_SECONDS;
    const intervals = this.#intervals.filter((each) => each.time > start);
    return this.#measure(intervals, isChosen);
  }

  #measure(intervals, isChosen) {
    const seconds = sum(intervals, "seconds") || 1;
    const changes = intervals.flatMap((each) => each.changes.filter(isChosen));
    const latencies = changes.map((each) => each.latency_counts);
    const buckets = latencies[0]?.map((_, bucket) => sum(latencies, bucket)) ?? [];
    return {
      rate: sum(changes, "calls") / seconds,
      errors: sum(changes, "errors") / seconds,
      queue: sum(intervals.at(-1)?.changes.filter(isChosen) ?? [], "queue_depth"),
      p50: quantile(buckets, this.#bounds, 0.5),
      p95: quantile(buckets, this.#bounds, 0.95),
    };
  }
}

export const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);

function countsOf({ models }) {
  const all = models.flatMap(({ name: model, functions }) =>
    functions.map((each) => ({ model, ...each })),
  );
  return new Map(all.map((each) => [JSON.stringify([each.model, each.version, each.name]), each]));
}

/** A version counts from zero each time that it is loaded. */
function change(before, now) {
  if (!before || before.latency_counts.some((count, i) => count > now.latency_counts[i]))
    return now;
  if (before.calls > now.calls || before.errors > now.errors) return now;
  return {
    ...now,
    calls: now.calls - before.calls,
    errors: now.errors - before.errors,
    latency_counts: now.latency_counts.map((count, i) => count - before.latency_counts[i]),
  };
}

/** As Prometheus estimates it. Null without calls. */
function quantile(buckets, bounds, share) {
  const edges = [0, ...bounds, bounds.at(-1)];
  let rank = share * buckets.reduce((total, count) => total + count, 0);
  for (const [i, count] of buckets.entries()) {
    if (count && rank <= count) return edges[i] + ((edges[i + 1] - edges[i]) * rank) / count;
    rank -= count;
  }
  return null;
}
