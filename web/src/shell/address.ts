/** All that a page shows is in its address, after the #, so that a server or proxy needs no rule for it. */
import { useEffect, useState } from "preact/hooks";

type Parameter = string | number | boolean | null | undefined;
export type Parameters = Record<string, Parameter | Parameter[]>;
export type PageName = "" | "graph" | "tensors" | "tensor" | "watchpoints" | "compare" | "passes";

/** The elements that a link can open a tensor at. */
export const EXTREMES = ["min", "max", "abs_min", "abs_max"] as const;
export type Extreme = (typeof EXTREMES)[number];

export interface Zoom {
  range?: [number, number];
  zoom: (range: [number, number] | undefined) => void;
}

export class Address {
  readonly parts: string[];
  private readonly path: string;
  private readonly query: URLSearchParams;

  constructor(hash: string) {
    const [path = "", ...query] = hash.replace(/^#\/?/, "").split("?");
    this.path = path;
    this.parts = path.split("/").filter(Boolean).map(decoded);
    this.query = new URLSearchParams(query.join("?"));
  }

  text(name: string): string | undefined {
    return this.query.get(name) ?? undefined;
  }

  whole(name: string): number | undefined {
    const text = this.text(name);
    return text && /^\d{1,15}$/.test(text) ? Number(text) : undefined;
  }

  flag(name: string): boolean {
    return this.text(name) === "true";
  }

  choice<T extends string>(name: string, choices: readonly T[]): T | undefined {
    return choices.find((each) => each === this.text(name));
  }

  /** A plot's zoom, held as first_NOUN and last_NOUN. */
  zoom(noun: string): Zoom {
    const [first, last] = [this.whole(`first_${noun}`), this.whole(`last_${noun}`)];
    return {
      range: first !== undefined && last !== undefined && first <= last ? [first, last] : undefined,
      zoom: (range) => this.set({ [`first_${noun}`]: range?.[0], [`last_${noun}`]: range?.[1] }),
    };
  }

  /** This page with some parameters changed. An undefined one is dropped. */
  with(changes: Parameters): string {
    return `#/${this.path}${queryOf({ ...Object.fromEntries(this.query), ...changes })}`;
  }

  /** For a control, whose every change should not be a stop for the Back button. */
  set(changes: Parameters): void {
    location.replace(new Address(location.hash).with(changes));
  }
}

export function useAddress(): Address {
  const [address, setAddress] = useState(() => new Address(location.hash));
  useEffect(() => {
    const changed = () => setAddress(new Address(location.hash));
    addEventListener("hashchange", changed);
    return () => removeEventListener("hashchange", changed);
  }, []);
  return address;
}

/** A run's history, or one of its attempts. Every link and every question about steps names one. */
export interface View {
  run: string;
  attempt?: number;
}

export function pageLink({ run, attempt }: View, page: PageName = "", parameters: Parameters = {}): string {
  return `#/runs/${encodeURIComponent(run)}${page && `/${page}`}${queryOf({ attempt, ...parameters })}`;
}

export interface Place {
  node: string;
  rank?: number;
  step?: number;
  side?: string;
  slot?: number;
  occurrence?: number;
}

export function nodeLink(view: View, { node, rank, step }: Place): string {
  return pageLink(view, "graph", { node, rank, step });
}

export function tensorLink(view: View, { node, side, slot, occurrence, rank, step }: Place, extreme?: Extreme): string {
  return pageLink(view, "tensor", { node, side, slot, occurrence: occurrence || undefined, rank, step, extreme });
}

export function queryOf(parameters: Parameters): string {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter((each) => each !== undefined && each !== null && each !== false)
      .map((each) => [name, String(each)]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs).toString().replaceAll("%2F", "/")}` : "";
}

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
