"""The file that ``save`` writes, and checked access to its fields. docs/file-format.md is the schema."""
