// What Try gets from the API. The Python class of the same name describes each.

type Edges = [left: number, top: number, right: number, bottom: number];
type Size = [width: number, height: number];
type Look = "background" | "border" | "text";

interface Presence {
  label: string;
  probability: number;
  box: Edges | null;
}

interface Answer {
  label: string;
  status: "ok" | "uncertain" | "unfamiliar";
  runner_up: string | null;
  labels: Presence[];
  probabilities: Record<string, number>;
}

interface Evidence {
  share: number;
  motif: number;
  name: string | null;
  box: Edges;
  heat: number[][];
  kind: "part" | "whole" | "nothing" | "rest";
  is_typical: boolean;
  looks: Look[];
  title: string;
}

interface Effect {
  concepts: string[];
  contribution: number;
  only_typical: boolean;
}

interface ConceptMap {
  heat: number[][];
  box: Edges;
  seen: boolean | null;
}

interface Explanation {
  answer: Answer;
  head: string;
  before: Record<string, number>;
  after: Record<string, number> | null;
  supporting: Effect[];
  opposing: Effect[];
  nearest: { label: string }[];
  seen: unknown[] | null;
  caveats: string[];
  evidence: Evidence[];
  runner_up_evidence: Evidence[];
  evidence_by_label: Record<string, Evidence[]>;
}

interface Shown {
  explanation: Explanation;
  picture: string;
  size: Size;
  crops: Record<number, string[]>;
  maps: Record<string, ConceptMap | null>;
  nearest: (string | null)[];
}

interface Posts {
  explain: Shown;
}

/** What the photo shows: one reason, all of a class's, a concept by name, or with null the answer. */
type Lit = Evidence | Evidence[] | string | null;

/** One explained photo, with what the user has chosen to see and to switch. */
interface Trial {
  /** Its id, or the file that was dropped. */
  photo: string | File;
  /** The model that answered. */
  stamp: string;
  shown: Shown;
  switches: import("../try/switches.js").Switches;
  lit: Lit;
  /** Whether the photo shows with nothing drawn on it. */
  isBare: boolean;
}
