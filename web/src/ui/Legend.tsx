export interface Key {
  label: string;
  /** Any CSS background. */
  paint: string;
  shape?: "line" | "ramp" | "mark" | "tick";
}

export function Legend({ keys }: { keys: (Key | false)[] }) {
  return (
    <ul class="legend">
      {keys.map(
        (key) =>
          key && (
            <li key={key.label}>
              <i class={key.shape} style={{ background: key.paint }} />
              {key.label}
            </li>
          ),
      )}
    </ul>
  );
}
