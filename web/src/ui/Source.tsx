import type { Definition } from "../api/types";
import { Breakable } from "./Name";

/** A FILE:LINE, with that line's code if the stack has it. */
export function Source({ source, stack }: { source: string; stack?: Definition["stack"] }) {
  const code = stack?.find((frame) => `${frame.file}:${frame.line}` === source)?.code;
  return (
    <div class="source">
      <span>
        <Breakable text={source} />
      </span>
      {code && <code>{code}</code>}
    </div>
  );
}
