import type { ComponentChildren } from "preact";
import { isOutage, type Loading } from "../api/answers";
import type { Failure } from "../api/client";

const TITLES: Partial<Record<Failure["code"], string>> = {
  run_not_found: "There is no such run",
  node_not_found: "Not found in this run",
  values_unavailable: "The values are not available",
  bad_request: "That cannot be shown",
  unreachable: "No connection",
  store_damaged: "The store is damaged",
};
const LASTING: Failure["code"][] = ["run_not_found", "node_not_found", "values_unavailable", "bad_request"];

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="state">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Waiting({ text = "Loading" }: { text?: string }) {
  return (
    <div class="state waiting" role="status">
      <span class="spinner" />
      {text}
    </div>
  );
}

export function Failed({ error, retry }: { error: Failure; retry: () => void }) {
  return (
    <div class="state" role="alert">
      <strong>{TITLES[error.code] ?? "Something went wrong"}</strong>
      <p class="message">{error.message}</p>
      {isOutage(error) && <p>This page keeps trying by itself.</p>}
      {error.code === "run_not_found" && <a href="#/runs">See all runs</a>}
      {!LASTING.includes(error.code) && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

interface Props<T> {
  from: Loading<T>;
  waiting?: string;
  children: (data: T) => ComponentChildren;
}

/** An answer, once it is there. The one before stays, dimmed, while the next is on its way. */
export function Loaded<T>({ from, waiting, children }: Props<T>) {
  if (from.error) return <Failed error={from.error} retry={from.retry} />;
  if (from.data === undefined) return <Waiting text={waiting} />;
  return (
    <div class="loaded" aria-busy={from.stale}>
      {children(from.data)}
    </div>
  );
}
