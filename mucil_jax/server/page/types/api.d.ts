// What the API sends, as far as the page uses it. A screen adds its own routes to `Gets` and `Posts`.

interface ServerState {
  revision: number;
  stamp: string;
  photos: string;
  inbox: string;
  waiting: string;
  jobs: Job[];
}

interface Overview {
  name: string;
  revision: number | null;
  stamp: string;
  classes: Record<string, string[]>;
  score: Score | null;
  history: { revision: number; summary: string[]; undone: boolean; accuracy: number | null; events: Happening[] }[];
  undo: { revision: number; summary: string[] } | null;
  redo: Overview["undo"];
  can_see: boolean;
  takes_second_look: boolean;
  is_multi_label: boolean;
  is_read_only: boolean;
  uploads_folder: string;
  inbox_folder: string | null;
  most_request_bytes: number;
}

interface Score {
  accuracy: number | null;
  images: number;
  basis: string;
  classes: Record<string, { recall: number | null; mistaken_for: Record<string, number> }>;
  caveats: string[];
  set_aside: SetAside | null;
}

interface SetAside {
  label: string;
  miss_rate: number;
  threshold: number | null;
  curve: Tradeoff[];
}

interface Tradeoff {
  threshold: number;
  set_aside: number;
  lost: number;
  miss_rate: number;
}

interface Entry {
  id: string;
  name: string;
  paths: string[];
  label: string | null;
  labels: string[];
  source: "upload" | "folder" | "model";
  is_upload: boolean;
  is_waiting: boolean;
}

interface Job<Result = unknown> {
  id: string;
  kind: string;
  title: string;
  is_change: boolean;
  state: "running" | "done" | "failed" | "cancelled" | "interrupted";
  progress: { message: string; done: number | null; total: number | null } | null;
  summary: string[];
  warnings: string[];
  result: Result;
  error: string | null;
}

interface Change {
  revision: number;
  summary: string[];
  score: Score;
  to_review: number | null;
}

interface Waiting {
  id: string;
  name: string;
  layout: string | null;
  notes: unknown;
  is_learning: boolean;
  files: {
    path: string;
    label: string;
    photo: string | null;
    error: string | null;
    state: "missing" | "refused" | "waiting" | "learned";
  }[];
}

interface Inbox {
  revision: number | null;
  is_stale: boolean;
  names: string[];
  groups: InboxGroup[];
  next: { revision: number | null; picks: { id: string; reason: string }[] };
}

interface InboxGroup {
  key: string;
  kind: "unsorted" | "new" | "uncertain" | "class" | "aside";
  labels: string[];
  number: number | null;
  suggested: string | null;
  seen: string[];
  name: string;
  photos: InboxRow[];
}

interface InboxRow {
  id: string;
  labels: string[];
  probability: number | null;
  status: "ok" | "uncertain" | "unfamiliar" | null;
  burst: string | null;
  time: string | null;
  is_best: boolean;
  aside_score: number;
}

interface Suspect {
  id: string;
  label: string;
  suggested: string | null;
  kind: "mislabelled" | "duplicate" | "outlier" | "conflict";
  twin: object | null;
  short_reason: string;
}

/** What each route answers to a GET. */
interface Gets {
  state: ServerState;
  model: Overview;
  photos: Entry[];
  inbox: Inbox;
  waiting: Waiting[];
  review: Suspect[];
}

/** What each route answers to a POST. */
interface Posts {
  photos: ({ id: string; error: null } | { id: null; error: string })[];
  sort: Job;
  next: Job;
  "inbox/scan": Job;
}

/** A file that was dropped or chosen, with its path from the dropped folder down. */
interface Dropped {
  path: string;
  file: File;
}
