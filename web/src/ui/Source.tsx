import type { Definition } from "../api/types";
import { Breakable } from "./Name";

interface Props {
  source: string;
  code?: string;
  stack?: Definition["stack"];
}

/** A FILE:LINE, with that line's code if it is given or the stack has it. */
export function Source({ source, stack, code: given }: Props) {
  const code = given ?? stack?.find((frame) => `${frame.file}:${frame.line}` === source)?.code;
  return (
    <div class="source">
      <span>
        <Breakable text={source} />
      </span>
      {code && <code>{code}</code>}
    </div>
  );
}
