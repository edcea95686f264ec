//! `headroom catalog`: the instance types and prices for a node class.

use std::path::PathBuf;

use super::{
    Error, Globals, block_on, catalogs,
    output::Format,
    screen::{self, Screen},
    source::{self, DEFAULT_NAMESPACE},
    table::Column::{Left, Right},
};
use crate::{
    api::EC2NodeClass,
    cloud::ec2::{self, ShapeSettings},
    cluster,
    convert::Kind,
    explain::text,
    input::Manifests,
    model::{CapacityType, Catalog, InstanceType, Policies, Timestamp, keys},
    state::Mode,
};

#[derive(clap::Args)]
pub struct CatalogArgs {
    /// An EC2NodeClass in the cluster, or in the files [default: the files' only class, else a default one]
    #[arg(value_name = "CLASS")]
    class: Option<String>,
    /// Take the class from these manifests: files, folders, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Do not ask AWS: print the built-in instance types at estimated prices
    #[arg(long)]
    offline: bool,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "json")]
    output: Format,
}

pub fn catalog(args: &CatalogArgs, globals: &Globals) -> Result<(), Error> {
    let class = find_class(args, globals)?;
    let (class, shapes) = (class.as_ref(), ShapeSettings::default());
    #[cfg(feature = "aws")]
    if !args.offline && is_aws_configured() {
        let catalog = block_on(async { Ok(crate::cloud::aws::read_catalog(class, &shapes).await?) })?;
        return print(&catalog, args.output, "AWS gave no prices");
    }
    let cause = if args.offline {
        "--offline is set"
    } else if cfg!(feature = "aws") {
        "set AWS_REGION or AWS_PROFILE to read them from AWS"
    } else {
        "this binary was built without the `aws` feature"
    };
    print(&ec2::builtin_catalog(class, &catalogs::zones_of(class, &[]), &shapes), args.output, cause)
}

/// Left to itself, the SDK would look for a region in instance metadata, which on a laptop only wastes time.
#[cfg(feature = "aws")]
fn is_aws_configured() -> bool {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    ["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"].into_iter().any(is_set)
}

fn find_class(args: &CatalogArgs, globals: &Globals) -> Result<Option<EC2NodeClass>, Error> {
    let mut classes = if !args.files.is_empty() {
        Manifests::read(&args.files, DEFAULT_NAMESPACE)?.node_classes()
    } else if args.class.is_some() {
        let mut store = source::new_store(Mode::Reader, Policies::default(), Catalog::default());
        let gaps = block_on(async {
            let client = source::connect(globals.connection.config().await?)?;
            Ok(cluster::load(&client, &[Kind::Ec2NodeClass], &mut store, Timestamp::now()).await?)
        })?;
        for gap in &gaps {
            screen::remark("warning", gap);
        }
        store.classes().map(|class| EC2NodeClass::clone(class)).collect()
    } else {
        return Ok(None);
    };
    let names = text::list(classes.iter().filter_map(|class| class.metadata.name.as_deref()), "or");
    classes.retain(|class| args.class.is_none() || class.metadata.name == args.class);
    let problem = match (classes.len(), &args.class) {
        (1, _) => return Ok(classes.pop()),
        _ if names.is_empty() => "there is no EC2NodeClass".to_owned(),
        (_, Some(name)) => format!("there is no EC2NodeClass {name}; name {names}"),
        (_, None) => format!("there is more than one EC2NodeClass; name {names}"),
    };
    Err(Error::NotFound(problem))
}

fn print(catalog: &Catalog, format: Format, why_estimated: &str) -> Result<(), Error> {
    if catalog.estimated_prices {
        screen::remark("note", &format!("the prices are estimates: {why_estimated}"));
    }
    match format {
        Format::Json => screen::print_json(catalog)?,
        Format::Table => {
            let mut screen = Screen::for_stdout();
            let columns = [
                Left("TYPE"),
                Left("ARCH"),
                Right("CPU"),
                Right("MEMORY"),
                Right("PODS"),
                Right("ON-DEMAND"),
                Right("SPOT"),
            ];
            screen.table(columns, catalog.instance_types.iter().map(|instance_type| row(instance_type)));
            screen.show()?;
        }
    }
    Ok(())
}

/// What pods can use, and the lowest price in any zone.
fn row(instance_type: &InstanceType) -> [String; 7] {
    let [cpu, memory, pods] =
        [keys::CPU, keys::MEMORY, keys::PODS].map(|name| text::amount(name, instance_type.allocatable.get(name)));
    let [on_demand, spot] = [CapacityType::OnDemand, CapacityType::Spot].map(|capacity_type| {
        let offerings = instance_type.offerings.iter().filter(|offering| offering.capacity_type == capacity_type);
        offerings.map(|offering| offering.price).min().map_or_else(|| "-".to_owned(), text::hourly)
    });
    let arch = instance_type.label(keys::ARCH).unwrap_or("-").to_owned();
    [instance_type.name.clone(), arch, cpu, memory, pods, on_demand, spot]
}
