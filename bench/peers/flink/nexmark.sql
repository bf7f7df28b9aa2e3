-- Flink's form of the pipelines in examples/nexmark. The benchmark declares the tables from those
-- files, and inserts each query's last statement into the output topic.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1
SELECT auction, bidder, 0.908 * price, date_time, extra FROM bid;

-- q2
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0;

-- q3
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON a.seller = p.id
 AND a.date_time BETWEEN p.date_time - INTERVAL '10' SECOND AND p.date_time + INTERVAL '10' SECOND
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA');

-- q4
CREATE VIEW valid_bids AS SELECT a.id, a.category, b.price, b.date_time
FROM auction a JOIN bid b ON a.id = b.auction
 AND b.date_time BETWEEN a.date_time AND a.date_time + INTERVAL '10' SECOND
 AND b.date_time <= a.expires;
CREATE VIEW best_bids AS SELECT window_start, window_end, id, category, max(price) AS price
FROM TUMBLE(TABLE valid_bids, DESCRIPTOR(date_time), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, id, category;
SELECT window_start, category, avg(CAST(price AS DOUBLE))
FROM best_bids GROUP BY window_start, window_end, category;

-- q5
CREATE VIEW counts AS SELECT window_start, window_end, auction, count(*) AS num
FROM HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
GROUP BY window_start, window_end, auction;
CREATE VIEW most AS SELECT window_start, window_end, max(num) AS num
FROM counts GROUP BY window_start, window_end;
SELECT c.auction, c.num FROM counts c JOIN most m
  ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.num >= m.num;

-- q7
CREATE VIEW bids AS SELECT * FROM TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND);
CREATE VIEW highest AS SELECT window_start, window_end, max(price) AS price
FROM TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND) GROUP BY window_start, window_end;
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra FROM bids b JOIN highest h
  ON b.price = h.price AND b.window_start = h.window_start AND b.window_end = h.window_end;

-- q8
CREATE VIEW joined AS SELECT window_start, window_end, id, name
FROM TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, id, name;
CREATE VIEW sellers AS SELECT window_start, window_end, seller
FROM TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, seller;
SELECT j.id, j.name, j.window_start FROM joined j JOIN sellers s
  ON j.id = s.seller AND j.window_start = s.window_start AND j.window_end = s.window_end;

-- q9
CREATE VIEW valid_bids AS
SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve,
       CAST(a.date_time AS TIMESTAMP(3)) AS opened, a.expires, a.seller, a.category, a.extra,
       b.bidder, b.price, b.date_time, b.extra AS bid_extra
FROM auction a JOIN bid b ON a.id = b.auction
 AND b.date_time BETWEEN a.date_time AND a.date_time + INTERVAL '10' SECOND
 AND b.date_time <= a.expires;
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, extra,
       bidder, price, date_time, bid_extra
FROM (SELECT *, row_number() OVER (PARTITION BY window_start, window_end, id
                                   ORDER BY price DESC, date_time, bid_extra) AS place
      FROM TUMBLE(TABLE valid_bids, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
WHERE place = 1;

-- q11
SELECT bidder, count(*), SESSION_START(date_time, INTERVAL '10' SECOND),
       SESSION_END(date_time, INTERVAL '10' SECOND)
FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND);

-- q13
SELECT auction, bidder, price, date_time, side_input(MOD(auction, 10000)) FROM bid;

-- q14
SELECT auction, bidder, 0.908 * price,
       CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN hour(date_time) <= 6 OR hour(date_time) >= 20 THEN 'nightTime'
            ELSE 'otherTime' END,
       date_time, extra, count_char(extra, 'c')
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15
SET table.exec.mini-batch.enabled = true;
SET table.exec.mini-batch.allow-latency = 2s;
SET table.exec.mini-batch.size = 50000;
SELECT CAST(date_time AS DATE),
       count(*) AS total_bids,
       count(*) FILTER (WHERE price < 10000) AS rank1_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       count(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       count(DISTINCT bidder) AS total_bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
       count(DISTINCT auction) AS total_auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid GROUP BY CAST(date_time AS DATE);

-- q16
SET table.exec.mini-batch.enabled = true;
SET table.exec.mini-batch.allow-latency = 2s;
SET table.exec.mini-batch.size = 50000;
SELECT channel, CAST(date_time AS DATE), max(DATE_FORMAT(date_time, 'HH:mm')),
       count(*) AS total_bids,
       count(*) FILTER (WHERE price < 10000) AS rank1_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       count(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       count(DISTINCT bidder) AS total_bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
       count(DISTINCT auction) AS total_auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid GROUP BY channel, CAST(date_time AS DATE);

-- q17
SET table.exec.mini-batch.enabled = true;
SET table.exec.mini-batch.allow-latency = 2s;
SET table.exec.mini-batch.size = 50000;
SELECT auction, CAST(date_time AS DATE),
       count(*) AS total_bids,
       count(*) FILTER (WHERE price < 10000) AS rank1_bids,
       count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
       count(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
       min(price), max(price), avg(CAST(price AS DOUBLE)), sum(price)
FROM bid GROUP BY auction, CAST(date_time AS DATE);

-- q18
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, row_number() OVER (PARTITION BY bidder, auction
                                   ORDER BY date_time DESC, extra) AS place FROM bid)
WHERE place = 1;

-- q19
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM (SELECT *, row_number() OVER (PARTITION BY window_start, window_end, auction
                                   ORDER BY price DESC, extra) AS place
      FROM TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
WHERE place <= 10;

-- q20
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra, a.item_name,
       a.description, a.initial_bid, a.reserve, CAST(a.date_time AS TIMESTAMP(3)), a.expires,
       a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id
 AND b.date_time BETWEEN a.date_time - INTERVAL '10' SECOND AND a.date_time + INTERVAL '10' SECOND
WHERE a.category = 10;

-- q21
SELECT auction, bidder, price, channel,
       CASE WHEN lower(channel) = 'apple' THEN '0'
            WHEN lower(channel) = 'google' THEN '1'
            WHEN lower(channel) = 'facebook' THEN '2'
            WHEN lower(channel) = 'baidu' THEN '3'
            ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
   OR REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) IS NOT NULL;

-- q22
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3), SPLIT_INDEX(url, '/', 4),
       SPLIT_INDEX(url, '/', 5)
FROM bid;
