/** What the build worked out, in tilebasic/browser/content.py and tools/build.py. */

export interface Lesson {
  name: string;
  number: number;
  title: string;
  file: string;
  points: number | null;
  textHtml: string;
  pictureHtml: string;
  elsewhereHtml: string[];
  taskHtml: string;
  hintsHtml: string[];
  starter: string;
  solution: string | null;
  /** The solution, followed by the lines that try it. */
  solved: string | null;
}

export interface HelpPage {
  forms: string[];
  paragraphs: string[];
  example: string;
  output: string;
}

export interface Topic {
  name: string;
  group: string;
  aliases: string[];
  pages: HelpPage[];
}

export interface Example {
  name: string;
  group: string;
  text: string;
}

export interface Content {
  version: string;
  title: string;
  lessons: Lesson[];
  help: Topic[];
  examples: Example[];
  keywords: string[];
  grammar: { patterns: { match: string; name?: string }[] };
  language: {
    indentationRules: Record<`${"increase" | "decrease"}IndentPattern`, { pattern: string }>;
  };
  pictureStyle: string;
}

declare const CONTENT: Content;
export const content = CONTENT;
