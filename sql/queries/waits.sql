-- How long jobs waited, by month and partition.
SELECT to_char(start_time, '%Y-%m') AS month, partition_name, count(*) AS runs,
       median(wait_seconds) AS median_wait_seconds, avg(wait_seconds) AS mean_wait_seconds, max(wait_seconds) AS max_wait_seconds
FROM jobs
WHERE wait_seconds IS NOT NULL
GROUP BY month, partition_name
ORDER BY month, partition_name
