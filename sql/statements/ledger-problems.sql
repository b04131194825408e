-- A sentence for each fault in the books. ?1 and ?2 are the accounts for what is owed and for what is paid.
SELECT 'ledger entry ' || entry || ' does not balance' FROM ledger GROUP BY entry HAVING sum(amount) != 0
UNION ALL
SELECT 'the lines of DRAFT-' || id || ' do not add up to its subtotal' FROM invoices
WHERE subtotal != (SELECT coalesce(sum(amount), 0) FROM invoice_lines WHERE invoice = id)
UNION ALL
SELECT 'the ledger does not agree with the total of DRAFT-' || id FROM invoices
WHERE iif(number IS NULL, 0, subtotal + tax)
    != (SELECT coalesce(sum(amount), 0) FROM ledger WHERE invoice = id AND account IN (?1, ?2))
UNION ALL
SELECT 'the numbers of ' || iif(is_invoice, 'invoices', 'credit notes') || ' have a gap' FROM (
    SELECT corrects IS NULL AS is_invoice, number AS first, number AS last FROM invoices WHERE number IS NOT NULL
    UNION ALL SELECT is_invoice, first, last FROM lost_numbers)
GROUP BY is_invoice HAVING sum(last - first + 1) != max(last)
