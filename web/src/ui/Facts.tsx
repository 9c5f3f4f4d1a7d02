import type { ComponentChildren } from "preact";

export type Fact = readonly [string, ComponentChildren];

/** Labelled values, as a list or as a row of tiles. One with no value is left out. */
export function Facts({ facts, tiles }: { facts: readonly Fact[]; tiles?: boolean }) {
  return (
    <dl class={tiles ? "tiles" : "facts"}>
      {facts
        .filter(([, value]) => value || value === 0)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
