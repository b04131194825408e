-- Runs last seen running whose time limit has since passed: their ends are missing from the records.
SELECT cluster, job_id, user_name, start_time, held_until AS last_seen, time_limit_seconds
FROM jobs
WHERE state IN ('RUNNING', 'SUSPENDED') AND to_unixtime(start_time) + time_limit_seconds < to_unixtime(now())
ORDER BY start_time
