/** A canvas cannot read CSS variables, so the theme's colours are looked up for it. */

export const colour = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const STEPS = 48;

/** From a share between 0 and 1 to a colour between those named. */
export function ramp(...names: string[]): (share: number) => string {
  const probe = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  if (!probe) return () => "transparent";
  const gradient = probe.createLinearGradient(0.5, 0, STEPS + 0.5, 0);
  for (const [at, name] of names.entries()) gradient.addColorStop(at / (names.length - 1), colour(name));
  probe.fillStyle = gradient;
  probe.fillRect(0, 0, STEPS + 1, 1);
  const pixels = probe.getImageData(0, 0, STEPS + 1, 1).data;
  const shades = Array.from({ length: STEPS + 1 }, (_, at) => `rgb(${pixels.slice(at * 4, at * 4 + 3).join()})`);
  return (share) => shades[Math.round(Math.min(1, Math.max(0, share || 0)) * STEPS)] ?? "transparent";
}

export const rampPaint = (...names: string[]): string =>
  `linear-gradient(to right, ${names.map((name) => `var(--${name})`).join()})`;
