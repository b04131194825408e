-- A row per step. Its run is the row of `jobs` with the same cluster and job_id that holds its start.
SELECT
    cluster,
    concat(job_number, '_' || array_task, '+' || het_offset) AS job_id,
    step,
    job_name AS step_name, account, state, exit_code,
    slurm_start_time AS start_time, end_time, slurm_elapsed_seconds AS elapsed_seconds,
    slurm_alloc_cpus AS alloc_cpus, node_count AS alloc_nodes, tasks, node_list,
    total_cpu_micros / 1e6 AS cpu_used_seconds,
    max_rss_bytes, ave_rss_bytes, max_disk_read_bytes, max_disk_write_bytes, alloc_tres
FROM step_records
