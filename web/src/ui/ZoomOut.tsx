import type { Zoom } from "../shell/address";

/** The way back from a plot's zoom. A double click does it too, but its first click also picks a point. */
export function ZoomOut({ range, zoom }: Zoom) {
  if (!range) return null;
  return (
    <button type="button" onClick={() => zoom(undefined)}>
      Zoom out
    </button>
  );
}
