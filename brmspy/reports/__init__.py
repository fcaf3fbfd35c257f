"""Reports and tables: one document model, written as HTML, Markdown, LaTeX or Word."""
