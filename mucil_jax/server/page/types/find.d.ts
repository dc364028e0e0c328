// What Find gets from the API. server/finding.py describes each.

interface Match {
  id: string;
  seen: boolean;
  x: number;
  y: number;
  shape: number;
}

interface Search {
  phrase: string;
  part: string;
  rows: Match[] | null;
}

interface Part {
  name: string;
  concepts: string[];
}

interface Gets {
  find: Search;
  [part: `parts?${string}`]: Part;
}

interface Posts {
  find: Job<Match[]>;
}
