// The types from which install.sh makes a JSON schema. Grafana's own Dashboard type accepts any panel
// type with any options, so each type of panel in use is listed with the options that it takes.
import type { Dashboard } from './node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen';
import type * as stat from './node_modules/@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen';
import type * as timeline from './node_modules/@grafana/schema/dist/types/raw/composable/statetimeline/panelcfg/x/types.gen';
import type * as table from './node_modules/@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen';
import type * as graph from './node_modules/@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen';

export interface Checked {
  dashboard: Dashboard;
  panels: Array<
    | { type: 'stat'; options: stat.Options }
    | { type: 'state-timeline'; options: timeline.Options; custom: timeline.FieldConfig }
    | { type: 'table'; options: table.Options; custom: table.FieldConfig }
    | { type: 'timeseries'; options: graph.Options; custom: graph.FieldConfig }
  >;
}
