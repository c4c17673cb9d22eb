"""Row filters that produce `tables.FINDINGS`: defects, rules, topics, anomalies, known-bad rows and passages."""
