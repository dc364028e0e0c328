// The types that the page's scripts share. Only the type checker reads this file.

// What the API sends, as far as the page uses it. The Python class of the same name describes each.

interface Overview {
  name: string;
  revision: number | null;
  classes: Record<string, string[]>;
  score: Score | null;
  history: { revision: number; summary: string[]; undone: boolean }[];
  can_see: boolean;
  is_multi_label: boolean;
  is_read_only: boolean;
  uploads_folder: string;
  most_request_bytes: number;
}

interface Score {
  accuracy: number | null;
  images: number;
  basis: string;
  classes: Record<string, { recall: number | null; mistaken_for: Record<string, number> }>;
  caveats: string[];
}

interface Entry {
  id: string;
  name: string;
  label: string | null;
  labels: string[];
  is_upload: boolean;
}

interface Job<Result = unknown> {
  id: string;
  title: string;
  is_change: boolean;
  state: "running" | "done" | "failed" | "cancelled";
  progress: { message: string; done: number | null; total: number | null } | null;
  warnings: string[];
  result: Result;
  error: string | null;
}

interface Change {
  summary: string[];
  to_review: number;
}

interface Suspect {
  id: string;
  label: string;
  suggested: string | null;
  reason: string;
  short_reason: string;
}

interface Placement {
  id: string;
  folder: string;
  label: string;
  name: string | null;
  seen: string[];
}

interface Finding {
  id: string;
  seen: boolean;
  x: number;
  y: number;
}

interface Point {
  photo: string;
  x: number;
  y: number;
}

interface ConceptMap {
  heat: number[][];
  box: [left: number, top: number, right: number, bottom: number];
  seen: boolean | null;
}

interface Evidence {
  share: number;
  motif: number;
  name: string | null;
  box: [left: number, top: number, right: number, bottom: number];
  heat: number[][];
  kind: "part" | "whole" | "nothing" | "rest";
  examples: unknown[];
  title: string;
  note: string;
}

interface Shown {
  explanation: {
    answer: { label: string; runner_up: string | null; status: "ok" | "uncertain" | "unfamiliar" };
    before: Record<string, number>;
    after: Record<string, number> | null;
    nearest: { label: string }[];
    seen: unknown[] | null;
    caveats: string[];
    evidence: Evidence[];
    runner_up_evidence: Evidence[];
  };
  picture: string;
  size: [width: number, height: number];
  crops: Record<number, string[]>;
  maps: Record<string, ConceptMap | null>;
  nearest: (string | null)[];
}

/** What each route answers to a GET. */
interface Gets {
  model: Overview & { running: Job<Change>[] };
  photos: Entry[];
  review: Suspect[];
}

/** What each route answers to a POST. */
interface Posts {
  photos: ({ id: string; error: null } | { id: null; error: string })[];
  layout: { classes: Record<string, string>; warnings: string[] };
  explain: Shown;
  sort: Job<Placement[]>;
  find: Job<Finding[]>;
  learn: Job<Change>;
  edit: Job<Change>;
  undo: Job<Change>;
  redo: Job<Change>;
}

// The page's own.

/** What an element can be filled with. Numbers are there for `list.length && child`. */
type Child = Node | string | number | false | null | undefined | Child[];

/** The element that "tag.class.class" makes. */
type ElementOf<Description> = Description extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Description extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Description]
    : never;

/** An element's own properties, and the attributes that `el` knows. */
type Properties<Element> = Partial<Omit<Element, "list">> & {
  list?: string;
  [attribute: `${string}-${string}`]: string | boolean;
};

/** A file that was dropped or chosen, with its path from the dropped folder down. */
interface Dropped {
  path: string;
  file: File;
}

/** Photos that wait to be learned as one class, with the label that each had `before`. */
interface Batch {
  name: string;
  ids: string[];
  before: Record<string, string | null>;
}

/** What the browser keeps between visits. */
interface Remembered {
  batches: Batch[];
  kept: string[];
}
