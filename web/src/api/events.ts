import { useEffect, useRef, useState } from "preact/hooks";
import { urlOf } from "./client";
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
    const close = () => {
      source?.close();
      clearTimeout(timer);
    };
    const open = () => {
      close();
      // A browser has six connections to a server for all its tabs, so a hidden tab gives its own back.
      if (document.hidden) return;
      source = new EventSource(urlOf("events", { run }));
      source.onopen = () => setConnected(true);
      source.onmessage = (message) => listener.current(JSON.parse(message.data));
      // A browser gives up for good after a proxy's error page.
      source.onerror = () => {
        close();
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
