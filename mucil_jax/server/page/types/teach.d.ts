// What Teach gets from the API, and what it keeps there.

type WaitingFile = Waiting["files"][number];

/** The class of the photos in each folder, by the folder's path. */
type Reading = Record<string, string | undefined>;

/** A waiting folder's `notes`. Its `layout` is a position in `readings`. */
interface Notes {
  warnings: string[];
  readings: Reading[];
}

interface Posts {
  layout: { classes: Record<string, string>; warnings: string[]; others: Record<string, string>[] };
}
