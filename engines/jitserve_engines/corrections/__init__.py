"""Graph edits that keep a back end's kernels to the right answer, and to a clean refusal."""
