import { useEffect, useState } from "preact/hooks";

const TICK_MS = 5_000;
const UNITS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
] as const;
const RELATIVE = new Intl.RelativeTimeFormat("en");

/** The seconds since a time in ISO 8601, which go on growing while nothing else changes. */
export function useAge(time: string): number {
  const [, setNow] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), TICK_MS);
    return () => clearInterval(timer);
  }, []);
  return (Date.now() - Date.parse(time)) / 1_000;
}

export function ago(seconds: number): string {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit && size ? RELATIVE.format(-Math.floor(seconds / size), unit) : "just now";
}
