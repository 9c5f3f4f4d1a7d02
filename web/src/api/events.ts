import { useEffect, useRef, useState } from "preact/hooks";
import { RECONNECTED, requestWhole } from "./answers";
import { type Failure, request, urlOf } from "./client";
import type { ServerEvent } from "./types";

const RECONNECT_MS = 3_000;

/** Follows one run, or all. It returns false while the connection is lost. */
export function useEvents(run: string | undefined, told: (event: ServerEvent) => void): boolean {
  const [connected, setConnected] = useState(true);
  const listener = useRef(told);
  listener.current = told;

  useEffect(() => {
    let source: EventSource | undefined;
    let timer: number | undefined;
    let lost = false;
    const known = new Set<string>();
    const tell = (event: ServerEvent) => {
      if (event.type === "run") known.add(event.run.run);
      if (event.type === "deleted") known.delete(event.run);
      listener.current(event);
    };
    const close = () => {
      source?.close();
      clearTimeout(timer);
    };
    const open = () => {
      close();
      // A browser has six connections to a server for all its tabs, so a hidden tab gives its own back.
      if (document.hidden) return;
      source = new EventSource(urlOf("events", { run }));
      source.onopen = async () => {
        setConnected(true);
        if (lost) dispatchEvent(new Event(RECONNECTED));
        lost = false;
        for (const name of await deletedOf([...known])) tell({ type: "deleted", run: name });
      };
      source.onmessage = (message) => tell(JSON.parse(message.data));
      // A browser gives up for good after a proxy's error page.
      source.onerror = () => {
        close();
        lost = true;
        setConnected(false);
        timer = setTimeout(open, RECONNECT_MS);
      };
    };
    open();
    document.addEventListener("visibilitychange", open);
    return () => {
      close();
      document.removeEventListener("visibilitychange", open);
    };
  }, [run]);
  return connected;
}

/** A new stream tells of every run that there is, but not of those that went while there was no stream. */
async function deletedOf(names: string[]): Promise<string[]> {
  const [run, second] = names;
  if (run === undefined) return [];
  if (second === undefined) {
    return request(urlOf("runs/{run}", { run })).then(
      () => [],
      (error: Failure) => (error.code === "run_not_found" ? names : []),
    );
  }
  const listed = await requestWhole("runs", {}, (page) => page).catch(() => undefined);
  const present = new Set(listed?.items.map((each) => each.run));
  return listed?.next_offset === null ? names.filter((name) => !present.has(name)) : [];
}
