import { capital } from "../text/words";
import { Icon, type IconName } from "./Icon";

const TONES: Record<string, IconName> = {
  fault: "fault",
  different: "fault",
  warning: "warning",
  incomplete: "warning",
  healthy: "healthy",
  same: "healthy",
  identical: "healthy",
  close: "healthy",
};

export const toneOf = (kind: string): IconName => TONES[kind] ?? "note";

/** A status, severity or agreement. Its icon and word say what its colour does. */
export function Badge({ kind, text = capital(kind) }: { kind: string; text?: string }) {
  return (
    <span class={`badge ${toneOf(kind)}`}>
      <Icon name={toneOf(kind)} />
      {text}
    </span>
  );
}
