/** Answers as hooks. They are asked again whenever the run has a new revision, and after an outage. */
import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { type Answer, type Asked, type Failure, type Route, request, urlOf } from "./client";
import type { Page } from "./types";

export const Revision = createContext("");

export interface Loading<T> {
  /** While `stale`, it answers the question before this one. */
  data?: T;
  error?: Failure;
  stale: boolean;
  retry: () => void;
}

const PAGE = 5_000;
export const MAX_ITEMS = 10 * PAGE;
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [1_000, 5_000];

/** Sent to the window when the stream of events is back, since anything may have changed in the meantime. */
export const RECONNECTED = "dumpline-reconnected";

/** True of a failure that ends with an outage. Such a question is asked again until it has an answer. */
export const isOutage = ({ code }: Failure): boolean => code === "unreachable" || code === "unavailable";

/** With null, nothing is asked. With a `version`, an answer is kept until that changes, whatever the revision. */
export function useAnswer<R extends Route>(route: R, asked: Asked<R> | null, version?: string): Loading<Answer<R>> {
  const url = asked ? urlOf(route, asked) : null;
  return useLoading(url, (signal) => request(url ?? "", { signal }), version);
}

/** Follows a list through its pages, up to MAX_ITEMS. The answer is the first, with all items in that list. */
export function useWhole<R extends Route>(
  route: R,
  asked: Asked<R> | null,
  listOf: (answer: Answer<R>) => Page<unknown>,
): Loading<Answer<R>> {
  return useLoading(asked ? urlOf(route, asked) : null, (signal) => requestWhole(route, asked ?? {}, listOf, signal));
}

export async function requestWhole<R extends Route>(
  route: R,
  asked: object,
  listOf: (answer: Answer<R>) => Page<unknown>,
  signal?: AbortSignal,
): Promise<Answer<R>> {
  const ask = (offset: number) => request<Answer<R>>(urlOf(route, { ...asked, offset, limit: PAGE }), { signal });
  const first = await ask(0);
  const list = listOf(first);
  while (list.next_offset !== null && list.items.length < MAX_ITEMS) {
    const more = listOf(await ask(list.next_offset));
    Object.assign(list, { items: [...list.items, ...more.items], next_offset: more.next_offset });
  }
  return first;
}

function useLoading<T>(key: string | null, load: (signal: AbortSignal) => Promise<T>, version?: string): Loading<T> {
  const [state, setState] = useState<{ key?: string; data?: T; error?: Failure }>({});
  const ofRun = useContext(Revision);
  const revision = version === undefined || state.error ? ofRun : version;
  const latest = useRef({ revision, load, refresh: (_always: boolean) => {} });
  Object.assign(latest.current, { revision, load });

  useEffect(() => {
    if (key === null) return;
    const stop = new AbortController();
    let asked: string | undefined;
    let busy = false;
    let timer: number | undefined;
    let pause = FIRST_RETRY_MS;
    // A new revision waits for the request in flight: a fast job would otherwise cancel every one.
    const refresh = async (always: boolean) => {
      if (busy || stop.signal.aborted || (!always && asked === latest.current.revision)) return;
      [busy, asked] = [true, latest.current.revision];
      clearTimeout(timer);
      const next = await latest.current.load(stop.signal).then(
        (data) => ({ data }),
        (error: Failure) => ({ error }),
      );
      if (!stop.signal.aborted) setState({ key, ...next });
      const down = "error" in next && isOutage(next.error);
      if (down) timer = setTimeout(again, pause);
      pause = down ? Math.min(2 * pause, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
      busy = false;
      refresh(false);
    };
    const again = () => refresh(true);
    latest.current.refresh = refresh;
    addEventListener(RECONNECTED, again, { signal: stop.signal });
    again();
    return () => stop.abort();
  }, [key]);
  useEffect(() => {
    if (revision) latest.current.refresh(false);
  }, [revision]);

  const retry = () => {
    setState({});
    latest.current.refresh(true);
  };
  if (key === null) return { stale: false, retry };
  return { data: state.data, error: state.key === key ? state.error : undefined, stale: state.key !== key, retry };
}
