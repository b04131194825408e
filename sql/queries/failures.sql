-- CPU-hours that went into runs that failed, by user and state.
SELECT user_name, state, count(*) AS runs, sum(alloc_cpus * elapsed_seconds) / 3600.0 AS cpu_hours
FROM jobs
WHERE state IN ('FAILED', 'TIMEOUT', 'OUT_OF_MEMORY', 'NODE_FAIL')
GROUP BY user_name, state
ORDER BY cpu_hours DESC NULLS LAST
LIMIT 25
