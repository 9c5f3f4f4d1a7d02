import { urlOf } from "../api/client";
import type { View } from "./address";

export function ReportLink({ view }: { view: View }) {
  return (
    <a class="button quiet" href={urlOf("runs/{run}/report", view)} download>
      Download the report
    </a>
  );
}
