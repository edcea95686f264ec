//! On-demand and spot prices, read in the background.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::{primitives::DateTime, types::SpotPrice};
use aws_sdk_pricing::types::{Filter, FilterType};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    clients::Clients,
    error::{During, failure, incomplete},
};
use crate::{cloud::CloudError, units::Price};

const ON_DEMAND_REFRESH: Duration = Duration::from_secs(12 * 3600);
const SPOT_REFRESH: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1800);
/// Prices that have not come by then are not about to, as when the role may not read them.
const PATIENCE: Duration = Duration::from_secs(300);

/// By instance type.
pub type OnDemandPrices = HashMap<String, Price>;
/// By instance type, then zone.
pub type SpotPrices = HashMap<String, HashMap<String, Price>>;

/// A table is `None` until it has been read once.
#[derive(Clone, Default, PartialEq)]
pub struct PriceTables {
    pub on_demand: Option<Arc<OnDemandPrices>>,
    pub spot: Option<Arc<SpotPrices>>,
    /// Whether a table that is missing is expected soon.
    pub are_awaited: bool,
}

#[derive(Default)]
struct Table<T> {
    prices: Option<Arc<T>>,
    awaited_until: Option<Instant>,
}

impl<T> Table<T> {
    fn is_awaited(&self) -> bool {
        self.awaited_until.is_some_and(|until| Instant::now() < until)
    }
}

type Shared<T> = Arc<Mutex<Table<T>>>;
/// Yields `None` in a region where this kind of price cannot be had.
type Reader<T> = for<'a> fn(&'a Clients) -> BoxFuture<'a, Result<Option<T>, CloudError>>;

/// Keeps the tables fresh for as long as it lives.
#[derive(Default)]
pub struct Prices {
    on_demand: Shared<OnDemandPrices>,
    spot: Shared<SpotPrices>,
    refreshers: JoinSet<()>,
}

impl Prices {
    /// An isolated VPC reaches EC2, which has the spot prices, but not the Pricing API.
    pub fn start(clients: &Clients, isolated_vpc: bool) -> Self {
        let mut prices = Self::default();
        let awaited_until = Some(Instant::now() + PATIENCE);
        prices.spot.lock().awaited_until = awaited_until;
        prices.refreshers.spawn(keep_fresh(clients.clone(), read_spot, prices.spot.clone(), SPOT_REFRESH));
        if !isolated_vpc {
            let table = prices.on_demand.clone();
            table.lock().awaited_until = awaited_until;
            prices.refreshers.spawn(keep_fresh(clients.clone(), read_on_demand, table, ON_DEMAND_REFRESH));
        }
        prices
    }

    pub fn tables(&self) -> PriceTables {
        let (on_demand, spot) = (self.on_demand.lock(), self.spot.lock());
        let are_awaited = on_demand.is_awaited() || spot.is_awaited();
        PriceTables { on_demand: on_demand.prices.clone(), spot: spot.prices.clone(), are_awaited }
    }
}

/// Waits for the prices, and leaves out a table that cannot be read.
pub async fn read_once(clients: &Clients) -> PriceTables {
    fn table<T>(result: Result<Option<T>, CloudError>) -> Option<Arc<T>> {
        result.inspect_err(report).ok().flatten().map(Arc::new)
    }
    let (on_demand, spot) = tokio::join!(read_on_demand(clients), read_spot(clients));
    PriceTables { on_demand: table(on_demand), spot: table(spot), are_awaited: false }
}

async fn keep_fresh<T>(clients: Clients, read: Reader<T>, table: Shared<T>, period: Duration) {
    let mut retry = FIRST_RETRY;
    loop {
        let wait = match read(&clients).await {
            Ok(None) => {
                table.lock().awaited_until = None;
                return;
            }
            Ok(Some(prices)) => {
                *table.lock() = Table { prices: Some(Arc::new(prices)), awaited_until: None };
                retry = FIRST_RETRY;
                period
            }
            Err(error) => {
                report(&error);
                let wait = retry;
                retry = LONGEST_RETRY.min(retry * 2);
                wait
            }
        };
        sleep(wait).await;
    }
}

fn report(error: &CloudError) {
    tracing::warn!(controller = "pricing", error = %error, "could not read prices; using the last ones, or estimates");
}

fn read_on_demand(clients: &Clients) -> BoxFuture<'_, Result<Option<OnDemandPrices>, CloudError>> {
    const ACTION: &str = "GetProducts";
    async move {
        let Some(pricing) = &clients.pricing else { return Ok(None) };
        let mut prices = OnDemandPrices::new();
        // Shared tenancy comes last, so that its price wins for a type that is listed under both.
        for (tenancy, family) in [("Dedicated", "Compute Instance (bare metal)"), ("Shared", "Compute Instance")] {
            let mut request = pricing.get_products().service_code("AmazonEC2").max_results(100);
            for (field, value) in [
                ("regionCode", clients.region.as_str()),
                ("serviceCode", "AmazonEC2"),
                ("operatingSystem", "Linux"),
                ("preInstalledSw", "NA"),
                ("capacitystatus", "Used"),
                ("marketoption", "OnDemand"),
                ("tenancy", tenancy),
                ("productFamily", family),
            ] {
                let filter = Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build();
                request = request.filters(filter.map_err(|error| failure(ACTION, "InvalidInput", &error.to_string()))?);
            }
            let mut products = request.into_paginator().items().send();
            while let Some(product) = products.try_next().await.during(ACTION)? {
                prices.extend(parse_product(&product));
            }
        }
        if prices.is_empty() { Err(incomplete(ACTION, "prices")) } else { Ok(Some(prices)) }
    }
    .boxed()
}

fn read_spot(clients: &Clients) -> BoxFuture<'_, Result<Option<SpotPrices>, CloudError>> {
    const ACTION: &str = "DescribeSpotPriceHistory";
    async move {
        // China's prices are in yuan.
        if clients.region.starts_with("cn-") {
            return Ok(None);
        }
        let request = clients
            .ec2
            .describe_spot_price_history()
            .product_descriptions("Linux/UNIX")
            .product_descriptions("Linux/UNIX (Amazon VPC)")
            .start_time(DateTime::from_secs(DateTime::from(SystemTime::now()).secs()));
        let history = request.into_paginator().page_size(1000).items().send().try_collect().await;
        let prices = newest_spot_prices(history.during(ACTION)?);
        if prices.is_empty() { Err(incomplete(ACTION, "prices")) } else { Ok(Some(prices)) }
    }
    .boxed()
}

fn parse_product(product: &str) -> Option<(String, Price)> {
    let product: Value = serde_json::from_str(product).ok()?;
    let name = product.pointer("/product/attributes/instanceType")?.as_str()?;
    let terms = product.pointer("/terms/OnDemand")?.as_object()?.values();
    let mut dimensions = terms.filter_map(|term| term.get("priceDimensions")?.as_object()).flat_map(|all| all.values());
    let price = dimensions.find_map(|dimension| parse_price(dimension.pointer("/pricePerUnit/USD")?.as_str()?))?;
    Some((name.to_owned(), price))
}

/// AWS lists a price of zero for what it does not sell.
fn parse_price(dollars: &str) -> Option<Price> {
    let dollars = dollars.parse::<f64>().ok().filter(|dollars| dollars.is_finite())?;
    Some(Price::from_dollars(dollars)).filter(|price| *price > Price::ZERO)
}

fn newest_spot_prices(mut history: Vec<SpotPrice>) -> SpotPrices {
    history.sort_by_key(|entry| entry.timestamp);
    let mut prices = SpotPrices::new();
    for entry in history {
        let price = entry.spot_price().and_then(parse_price);
        if let (Some(name), Some(zone), Some(price)) = (entry.instance_type, entry.availability_zone, price) {
            prices.entry(name.as_str().to_owned()).or_default().insert(zone, price);
        }
    }
    prices
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_product_needs_a_positive_price_in_dollars() {
        let product = |per_unit: Value| {
            let terms =
                json!({ "OnDemand": { "A.B": { "priceDimensions": { "A.B.C": { "pricePerUnit": per_unit } } } } });
            parse_product(
                &json!({ "product": { "attributes": { "instanceType": "m5.large" } }, "terms": terms }).to_string(),
            )
        };
        assert_eq!(
            product(json!({ "USD": "0.0960000000" })),
            Some(("m5.large".to_owned(), Price::from_dollars(0.096)))
        );
        for price in ["0.0000000000", "-1", "NaN", "inf", ""] {
            assert_eq!(product(json!({ "USD": price })), None, "{price}");
        }
        assert_eq!(product(json!({ "CNY": "0.7" })), None);
        assert_eq!(parse_product("<html>"), None);
    }

    #[test]
    fn the_newest_spot_price_of_each_zone_is_kept() {
        let entry = |zone: &str, price: &str, second| {
            let entry = SpotPrice::builder().instance_type("m99.large".into()).availability_zone(zone);
            entry.spot_price(price).timestamp(DateTime::from_secs(second)).build()
        };
        let prices = newest_spot_prices(vec![entry("a", "0.04", 2), entry("a", "0.03", 1), entry("b", "?", 1)]);
        assert_eq!(prices["m99.large"], HashMap::from([("a".to_owned(), Price::from_dollars(0.04))]));
    }
}
