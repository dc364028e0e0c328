// What Audit gets from the API. The Python class of the same name describes each.

interface ClassMotif {
  label: string;
  motif: number;
  name: string | null;
  share: number;
  examples: { id: string; box: Edges }[];
  kind: "part" | "whole" | "nothing";
  looks: Look[];
  leads_in: number;
  is_named_by_person: boolean;
}

interface Ignored {
  motif: number | null;
  name: string | null;
  images: number;
}

/** A change's event, as far as Audit reads those of the kinds `motif_ignored` and `boxes_ignored`. */
interface Happening {
  kind: string;
  motif?: number;
  label?: string;
  shares?: Record<string, number>;
}

interface Gets {
  audit: ClassMotif[];
  ignored: Ignored[];
  [size: `photos/${string}/size`]: Size;
}
