# No logs, and so no curves in the report.
{}
