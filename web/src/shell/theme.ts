/** Light or dark: the system's, until the user chooses. */
import { useEffect, useState } from "preact/hooks";

const KEY = "dumpline-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<(theme: string) => void>();

function apply(theme: string): void {
  document.documentElement.dataset.theme = theme;
  for (const listener of listeners) listener(theme);
}

const current = () => document.documentElement.dataset.theme ?? "light";
const systems = () => (system.matches ? "dark" : "light");

apply(localStorage.getItem(KEY) ?? systems());
system.addEventListener("change", () => apply(localStorage.getItem(KEY) ?? systems()));

export function toggleTheme(): void {
  const theme = current() === "dark" ? "light" : "dark";
  if (theme === systems()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, theme);
  apply(theme);
}

export function useTheme(): string {
  const [theme, setTheme] = useState(current);
  useEffect(() => {
    listeners.add(setTheme);
    return () => void listeners.delete(setTheme);
  }, []);
  return theme;
}
